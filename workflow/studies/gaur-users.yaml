# The users of gaur.yaml, which names their source, read post by post.
study: gaur-users
preset: strong
codebook: workflow/codebooks/gaur-users.yaml

data:
  download:
    url: https://zenodo.org/records/2667859/files/500_Reddit_users_posts_labels.csv
    sha256: 7be0336be18f5b198f260b46fccab7abf7ddb4dd593c7b57829f7f9a7d765b24

backbones:
  deberta-xsmall:
    model: MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33
    revision: 262ae02f29173eec1c250f90804dc7edc677dcff
    quantisation: none
    dtype: float32

mixes:
  risk: [risk]

systems:
  probe: {kind: probe, backbone: deberta-xsmall, mix: risk}
  tfidf: {kind: tfidf, mix: risk}
  majority: {kind: majority, mix: risk}

final:
  risk: probe

tables:
  # The probe's pooling was chosen on these folds: see docs/results.md.
  tuned: [probe, tfidf]

comparisons:
  - [probe, tfidf]
