# The demo study. To use your own data, see docs/data.md. docs/config.md lists every key.
study: demo
notice: "Demo: a tiny model on invented, model-labelled posts. These scores show the workflow, not real skill."
# The recommended defaults. `paper` follows Feng et al. instead; see docs/systems.md.
preset: strong
codebook: cup2026
labelled: workflow/demo/labelled.csv
unlabelled: workflow/demo/unlabelled.csv

# Cross-validation. All of a user's posts stay in one fold.
folds:
  count: 3

# Pretrained language models.
backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    # These four lines suit a small model on a CPU. Remove them for a large model on a GPU.
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
    token_budget: 2048

# A mix is a set of tasks that one system learns together.
mixes:
  all: [risk, evidence, factors]
  labels: [risk, factors]

# Fine-tune each backbone on each mix. The systems are named BACKBONE_MIX.
grid:
  backbones: [smollm2-135m]
  mixes: [all]

# One pass through the data keeps the demo quick. The default is 2.
training:
  epochs: 1

# A baseline: logistic regression on word counts.
systems:
  tfidf: {kind: tfidf, mix: labels}

# An ensemble averages its members' probabilities.
ensembles:
  ensemble:
    members: [smollm2-135m_all, tfidf]

# For each task, the system that predicts new posts.
final:
  risk: ensemble
  evidence: smollm2-135m_all
  factors: ensemble

# Planned comparisons. Each gives a difference with a 95% confidence interval, on every shared task.
comparisons:
  - [smollm2-135m_all, tfidf]
