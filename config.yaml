# The demo study. Copy it to start your own; docs/config.md lists every key.
study: demo
notice: "Demo: a tiny model on a few invented, model-labelled posts. These scores mean nothing."
codebook: cup2026
labelled: workflow/demo/labelled.csv
unlabelled: workflow/demo/unlabelled.csv

folds:
  count: 2

backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    quantisation: nf4
    # bfloat16 is slow on many CPUs.
    dtype: float32
    gradient_checkpointing: false
    token_budget: 2048

mixes:
  risk+evidence: [risk, evidence]
  all: [risk, evidence, factors]

# One system for each backbone and mix, named BACKBONE_MIX.
grid:
  backbones: [smollm2-135m]
  mixes: [risk+evidence, all]

training:
  epochs: 1
  examples_per_step: 4
  learning_rate: 1.0e-3

scoring:
  max_new_tokens: 16

ensembles:
  both:
    members: [smollm2-135m_risk+evidence, smollm2-135m_all]

final:
  risk: both
  evidence: smollm2-135m_risk+evidence
  factors: smollm2-135m_all

# Each pair gets a paired interval on every task that both answer.
comparisons:
  - [smollm2-135m_all, smollm2-135m_risk+evidence]
