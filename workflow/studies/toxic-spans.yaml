# Toxic Spans (Pavlopoulos et al., SemEval-2021 Task 5; CC0) on its official split. The comments are offensive.
# With the three files at hand, add: --config labelled_folder=DIR
study: toxic-spans
preset: strong
codebook: workflow/codebooks/toxic-spans.yaml

labelled:
  file: data/tsd_train.csv
  download:
    url: https://raw.githubusercontent.com/ipavlopoulos/toxic_spans/beaf170538df8275c3447b2e26070f2f82e55272/SemEval2021/data/tsd_train.csv
    sha256: b538ea2d64ed7c306ff8f010a25a5286bef6ce61d469042482ba64efc1ddd6cd
validation:
  file: data/tsd_trial.csv
  download:
    url: https://raw.githubusercontent.com/ipavlopoulos/toxic_spans/beaf170538df8275c3447b2e26070f2f82e55272/SemEval2021/data/tsd_trial.csv
    sha256: 6bb8e9a16470c0269ac8727fd8bb77df68d8fb27955d9f5ff29ad724505622e8
test:
  file: data/tsd_test.csv
  download:
    url: https://raw.githubusercontent.com/ipavlopoulos/toxic_spans/beaf170538df8275c3447b2e26070f2f82e55272/SemEval2021/data/tsd_test.csv
    sha256: 74f4dd086667fdad6198539ff9201d1f25f3a94c5169da1e7643a949974bf6b8

backbones:
  roberta:
    model: FacebookAI/roberta-base
    revision: e2da8e2f811d1448a5b465c236feacd80ffbac7b
    quantisation: none
    dtype: bfloat16  # on a CPU with no instructions for it (avx512_bf16, amx_bf16), float32 is faster
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  toxic: [toxic]

grid:
  backbones: [roberta]
  mixes: [toxic]

# One epoch is for a CPU's sake. The preset's steps of 4 posts suit a corpus of a few thousand.
training:
  epochs: 1
  examples_per_step: 16
  learning_rate: 4.0e-4

final:
  toxic: roberta_toxic

decisions:
  tasks:
    toxic: {rule: scored, relative: true}
