# Probes with 70, 200 and all training posts, on the posts and folds of cssrs.yaml, which names their source.
study: cssrs-probe
preset: strong
codebook: cssrs

data:
  download:
    url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/human_n_llm_labeled_rSuicidewatch_posts.csv
    sha256: 012b76874e5a388c4a84fa1d652eaa0c073b2c0abde8991ae7d015936c2002cb

backbones:
  deberta-large:
    model: MoritzLaurer/deberta-v3-large-zeroshot-v2.0
    revision: cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2
    quantisation: none
    dtype: float32
  deberta-base:
    model: MoritzLaurer/deberta-v3-base-zeroshot-v2.0
    revision: 8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8
    quantisation: none
    dtype: float32
  minilm:
    model: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    quantisation: none
    dtype: float32
  mpnet:
    model: sentence-transformers/all-mpnet-base-v2
    revision: e8c3b32edf5434bc2275fc9bab85f82640a19130
    quantisation: none
    dtype: float32

mixes:
  severity: [severity]

grid:
  kind: probe
  backbones: [deberta-large, deberta-base, minilm]
  mixes: [severity]
  user_shares: [0.075, 0.214]

systems:
  together: {kind: probe, backbone: [deberta-large, deberta-base, minilm], mix: severity}
  mpnet: {kind: probe, backbone: mpnet, mix: severity}
  tfidf: {kind: tfidf, mix: severity}
  tfidf-70: {kind: tfidf, mix: severity, user_share: 0.075}
  tfidf-200: {kind: tfidf, mix: severity, user_share: 0.214}

ensembles:
  stack: {members: [deberta-large_severity, deberta-base_severity, minilm_severity, tfidf], method: stack}
  cascade: {members: [mpnet, tfidf, deberta-large_severity], method: cascade, tolerance: 0.015}
  cascade-base: {members: [mpnet, tfidf, deberta-base_severity], method: cascade, tolerance: 0.005}

final:
  severity: deberta-large_severity

tables:
  # The designs of the probe and of the cascades were chosen on these folds: see docs/results.md.
  tuned: [deberta-large_severity, deberta-base_severity, together, cascade, cascade-base]

comparisons:
  - [deberta-large_severity, tfidf]
  - [together, deberta-large_severity]
  - [stack, deberta-large_severity]
  - [cascade, deberta-large_severity]
  - [cascade-base, deberta-base_severity]
