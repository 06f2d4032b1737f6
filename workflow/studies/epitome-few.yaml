# The preset `strong` with few labels, 600 training posts and one epoch, and what each of its parts adds.
# epitome.yaml names the posts' source and terms.
study: epitome-few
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
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    quantisation: none
    dtype: bfloat16  # on a CPU with no instructions for it (avx512_bf16, amx_bf16), float32 is faster
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  all: [reaction, evidence, empathy]
  labels: [reaction, empathy]

grid:
  backbones: [smollm2-135m]
  mixes: [all]

training:
  epochs: 1

systems:
  no-fitted-start: {backbone: smollm2-135m, mix: all, start_from_fit: false}
  tfidf: {kind: tfidf, mix: labels}

ensembles:
  both: {members: [smollm2-135m_all, no-fitted-start]}
  both-exact: {members: [smollm2-135m_all, no-fitted-start], consensus: exact}

comparisons:
  - [smollm2-135m_all, tfidf]

tables:
  # One setting of the preset was changed after its scores on these folds were known: see docs/results.md.
  tuned: [smollm2-135m_all]
  ablation:
    strong: {system: smollm2-135m_all}
    heads start from the base rates: {system: no-fitted-start}
    evidence ignores the level:
      system: smollm2-135m_all
      decisions: {tasks: {evidence: {rule: scored, follow_level: false}}}
    the paper's rules:
      system: smollm2-135m_all
      decisions: {choice_rule: likeliest, spans_rule: votes, rule: rate_matched}
    both systems, by overlap: {system: both}
    both systems, by equal words: {system: both-exact}
