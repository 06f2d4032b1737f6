# The demo study. Edit it to start your own; docs/config.md lists every key.
study: demo
notice: "Demo: a tiny model on invented, model-labelled posts. These scores show the workflow, not real skill."
# What measured best. `paper` gives the paper's recipe.
preset: strong
codebook: cup2026
labelled: workflow/demo/labelled.csv
unlabelled: workflow/demo/unlabelled.csv

folds:
  count: 3

backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    # These four suit a small model on a CPU. Remove them for a large one on a GPU.
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  all: [risk, evidence, factors]
  labels: [risk, factors]

# One system for each backbone and mix, named BACKBONE_MIX.
grid:
  backbones: [smollm2-135m]
  mixes: [all]

# For the demo's speed. The preset takes 2.
training:
  epochs: 1

# What any model must beat.
systems:
  tfidf: {kind: tfidf, mix: labels}

ensembles:
  ensemble:
    members: [smollm2-135m_all, tfidf]

final:
  risk: ensemble
  evidence: smollm2-135m_all
  factors: ensemble

# Each pair gets a paired interval on every task that both answer.
comparisons:
  - [smollm2-135m_all, tfidf]
