# A probe and heads with 600 training posts, on the posts and folds of epitome-few.yaml.
# epitome.yaml names the posts' source and terms.
study: epitome-probe
preset: strong
codebook: workflow/codebooks/epitome.yaml

# Each file gives one kind of empathy a level of 0, 1 or 2.
labelled:
  - file: data/emotional-reactions-reddit.csv
    download:
      url: https://raw.githubusercontent.com/behavioral-data/Empathy-Mental-Health/0e11f98901527550885dbf253bd2af92dbcec43b/dataset/emotional-reactions-reddit.csv
      sha256: 225b28ffdc257f8a997d557eb937e78b68235e6203c87c7e2203d00fef8545cc
    columns: {reaction: level, evidence: rationales, empathy.warmth: level}
    values:
      reaction: {0: none, 1: weak, 2: strong}
      empathy.warmth: {0: absent, 1: present, 2: present}
  - file: data/interpretations-reddit.csv
    download:
      url: https://raw.githubusercontent.com/behavioral-data/Empathy-Mental-Health/0e11f98901527550885dbf253bd2af92dbcec43b/dataset/interpretations-reddit.csv
      sha256: 2cedbe4252c919d22a6f46685afa16d3192a91e3306c2d4a386be12a30ad3f29
    columns: {empathy.understanding: level}
    values:
      empathy.understanding: {0: absent, 1: present, 2: present}
  - file: data/explorations-reddit.csv
    download:
      url: https://raw.githubusercontent.com/behavioral-data/Empathy-Mental-Health/0e11f98901527550885dbf253bd2af92dbcec43b/dataset/explorations-reddit.csv
      sha256: 9efa1af8e0537c16894379598f2076cb380ae18aacd9a8d26ebd381f5b7f9645
    columns: {empathy.exploration: level}
    values:
      empathy.exploration: {0: absent, 1: present, 2: present}

data:
  # The replies to one post stay in one fold.
  columns: {row_id: rp_id, user: sp_id, post: response_post}
  join: row_id
  repeated: first
  sample: 900

folds:
  count: 3

backbones:
  deberta-base:
    model: MoritzLaurer/deberta-v3-base-zeroshot-v2.0
    revision: 8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8
    quantisation: none
    dtype: float32
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  all: [reaction, evidence, empathy]
  labels: [reaction, empathy]

systems:
  probe: {kind: probe, backbone: deberta-base, mix: all}
  heads: {kind: heads, backbone: smollm2-135m, mix: all, training: {epochs: 1}}
  tfidf: {kind: tfidf, mix: labels}
  floor: {kind: majority, mix: all}

ensembles:
  mean: {members: [probe, heads]}
  stack: {members: [probe, heads], method: stack, tasks: [reaction, empathy]}

comparisons:
  - [probe, tfidf]
  - [probe, floor]
  - [mean, probe]
  - [stack, probe]

tables:
  # The probe's design was checked on these folds: see docs/results.md.
  tuned: [probe]
