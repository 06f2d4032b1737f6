# The QLoRA systems of Feng, Martin, Dong and Peng (arXiv:2610.00610): 12 systems x 5 folds.
# Bring your own copy of the cup's files: --config labelled=train.xlsx unlabelled=leaderboard.xlsx
# The defaults of `training`, `scoring` and `decisions` are the paper's recipe; see docs/method.md.
study: paper
codebook: cup2026
labelled: data/train.xlsx

# A job that needs longer than it asked for goes on from its checkpoint in the next.
backbones:
  qwen2.5-32b:
    model: Qwen/Qwen2.5-32B-Instruct
    device: cuda
    resources: {memory_gb: 64, train_minutes: 360, score_minutes: 60}
  qwen2.5-72b:
    model: Qwen/Qwen2.5-72B-Instruct
    device: cuda
    resources: {memory_gb: 120, train_minutes: 720, score_minutes: 120}
  qwen3-32b:
    model: Qwen/Qwen3-32B
    device: cuda
    resources: {memory_gb: 64, train_minutes: 360, score_minutes: 60}
  llama3.3-70b:
    model: meta-llama/Llama-3.3-70B-Instruct
    device: cuda
    resources: {memory_gb: 120, train_minutes: 720, score_minutes: 120}

mixes:
  risk: [risk]
  evidence: [evidence]
  factors:
    tasks: [factors]
    training: {max_grad_norm: 1.0}
  risk+evidence: [risk, evidence]
  all: [risk, evidence, factors]

grid:
  - backbones: [qwen2.5-32b, qwen2.5-72b]
    mixes: [risk, evidence, factors, risk+evidence, all]
  - backbones: [qwen3-32b, llama3.3-70b]
    mixes: [factors]

ensembles:
  32b+72b_all:
    members: [qwen2.5-32b_all, qwen2.5-72b_all]
    tasks: [risk]
  32b+72b_factors:
    members: [qwen2.5-32b_factors, qwen2.5-72b_factors]
  qwen3+32b_factors:
    members: [qwen3-32b_factors, qwen2.5-32b_factors]

final:
  risk: 32b+72b_all
  evidence: qwen2.5-72b_risk+evidence
  factors: qwen2.5-32b_factors
