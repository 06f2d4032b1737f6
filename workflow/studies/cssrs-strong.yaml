# The preset `strong` on the posts and folds of cssrs.yaml, which names their source and terms.
study: cssrs-strong
preset: strong
codebook: cssrs

data:
  download:
    url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/human_n_llm_labeled_rSuicidewatch_posts.csv
    sha256: 012b76874e5a388c4a84fa1d652eaa0c073b2c0abde8991ae7d015936c2002cb

backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    quantisation: none
    dtype: bfloat16  # on a CPU with no instructions for it (avx512_bf16, amx_bf16), float32 is faster
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  severity: [severity]

grid:
  backbones: [smollm2-135m]
  mixes: [severity]

systems:
  tfidf: {kind: tfidf, mix: severity}

ensembles:
  mean: {members: [smollm2-135m_severity, tfidf]}

tables:
  # Some of the preset's settings were chosen on the first of these folds: see docs/results.md.
  tuned: [smollm2-135m_severity]

comparisons:
  - [smollm2-135m_severity, tfidf]
