# Every system of Feng, Martin, Dong and Peng (arXiv:2610.00610), on five folds.
# Bring your own copy of the cup's files: --config labelled=train.xlsx unlabelled=leaderboard.xlsx
# The defaults of `training`, `scoring` and `decisions` are the paper's recipe; see docs/method.md.
study: paper
codebook: cup2026
labelled: data/train.xlsx

# Each line switches off what a lab may lack. Those rows then read "not run".
not_run:
  - gpt-5.4  # a hosted model: see `hosts`
  # - llama3.3-70b  # gated
  # - mental-roberta  # gated
  # - qwen2.5-32b_full  # needs eight GPUs in one node

# A job that needs longer than it asked for goes on from its checkpoint in the next.
backbones:
  qwen2.5-32b:
    model: Qwen/Qwen2.5-32B-Instruct
    device: cuda
    store_quantised: true
    resources: {memory_gb: 64, train_minutes: 360, score_minutes: 60}
  qwen2.5-72b:
    model: Qwen/Qwen2.5-72B-Instruct
    device: cuda
    store_quantised: true
    resources: {memory_gb: 120, train_minutes: 720, score_minutes: 120}
  qwen3-32b:
    model: Qwen/Qwen3-32B
    device: cuda
    store_quantised: true
    resources: {memory_gb: 64, train_minutes: 360, score_minutes: 60}
  llama3.3-70b:
    model: meta-llama/Llama-3.3-70B-Instruct
    device: cuda
    store_quantised: true
    resources: {memory_gb: 120, train_minutes: 720, score_minutes: 120}
  mental-roberta:
    model: mental/mental-roberta-base
    device: cuda
    gradient_checkpointing: false
    resources: {memory_gb: 16, train_minutes: 60, score_minutes: 15}

# The cup's agreement forbids passing its data on. Ask the organisers before you allow it.
hosts:
  gpt-5.4:
    model: gpt-5.4
    key_variable: OPENAI_API_KEY
    # url: https://api.openai.com/v1
    # allow_sending_posts: true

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

systems:
  qwen2.5-32b_zero-shot: {kind: zero_shot, backbone: qwen2.5-32b, mix: factors}
  qwen2.5-72b_zero-shot: {kind: zero_shot, backbone: qwen2.5-72b, mix: factors}
  qwen3-32b_zero-shot: {kind: zero_shot, backbone: qwen3-32b, mix: factors}
  llama3.3-70b_zero-shot: {kind: zero_shot, backbone: llama3.3-70b, mix: factors}
  mental-roberta_risk: {kind: encoder, backbone: mental-roberta, mix: risk}
  mental-roberta_evidence: {kind: encoder, backbone: mental-roberta, mix: evidence}
  mental-roberta_factors: {kind: encoder, backbone: mental-roberta, mix: factors}
  qwen2.5-32b_full:
    kind: full
    backbone: qwen2.5-32b
    mix: factors
    processes: 8
    resources: {memory_gb: 240}
  gpt-5.4_definitions: {kind: hosted, host: gpt-5.4, prompt: definitions, mix: factors}
  gpt-5.4_guidance: {kind: hosted, host: gpt-5.4, prompt: guidance, mix: factors}
  gpt-5.4_strictness: {kind: hosted, host: gpt-5.4, prompt: strictness, mix: factors}
  # Floors, which the paper does not have.
  tfidf_risk: {kind: tfidf, mix: risk}
  tfidf_factors: {kind: tfidf, mix: factors}
  majority: {kind: majority, mix: all}

ensembles:
  32b+72b_all:
    members: [qwen2.5-32b_all, qwen2.5-72b_all]
    tasks: [risk]
  32b+72b_factors:
    members: [qwen2.5-32b_factors, qwen2.5-72b_factors]
  qwen3+32b_factors:
    members: [qwen3-32b_factors, qwen2.5-32b_factors]
  # Each factor from its best prompt family: chosen on all folds as published, and without the scored fold.
  gpt-5.4_published:
    members: [gpt-5.4_definitions, gpt-5.4_guidance, gpt-5.4_strictness]
    select: all_folds
  gpt-5.4_nested:
    members: [gpt-5.4_definitions, gpt-5.4_guidance, gpt-5.4_strictness]
    select: nested

final:
  risk: 32b+72b_all
  evidence: qwen2.5-72b_risk+evidence
  factors: qwen2.5-32b_factors

# The paper's claims, each with a paired interval. Holm's correction covers them all.
comparisons:
  - {systems: [qwen2.5-32b_all, qwen2.5-32b_risk], task: risk}
  - {systems: [qwen2.5-72b_all, qwen2.5-72b_risk], task: risk}
  - [32b+72b_all, qwen2.5-72b_all]
  - [32b+72b_all, mental-roberta_risk]
  - [qwen2.5-32b_all, qwen2.5-32b_evidence]
  - [qwen2.5-72b_risk+evidence, qwen2.5-72b_evidence]
  - [qwen2.5-32b_factors, qwen2.5-32b_all]
  - [qwen2.5-72b_factors, qwen2.5-72b_all]
  - [qwen2.5-32b_factors, qwen2.5-32b_zero-shot]
  - [qwen2.5-32b_factors, qwen2.5-32b_full]
  - [qwen2.5-32b_factors, gpt-5.4_nested]
  - [32b+72b_factors, qwen2.5-72b_factors]

# Shown beside our scores, as "not comparable" unless the data has these counts.
published:
  risk:
    source: &paper Feng, Martin, Dong and Peng (arXiv:2610.00610)
    posts: 1635
    users: 153
    labels: {Indicator: 611, Ideation: 519, Behavior: 391, Attempt: 114}
    scores:
      mental-roberta_risk: {weighted_f1: 0.7636}
      qwen2.5-32b_risk: {weighted_f1: 0.8209}
      qwen2.5-32b_risk+evidence: {weighted_f1: 0.8205}
      qwen2.5-32b_all: {weighted_f1: 0.8259}
      qwen2.5-72b_risk: {weighted_f1: 0.8272}
      qwen2.5-72b_risk+evidence: {weighted_f1: 0.8225}
      qwen2.5-72b_all: {weighted_f1: 0.8285}
      32b+72b_all: {weighted_f1: 0.8395}
  evidence:
    source: *paper
    posts: 1635
    users: 153
    scores:
      qwen2.5-32b_evidence: {phrase_f1: 0.7676}
      qwen2.5-32b_risk+evidence: {phrase_f1: 0.7792}
      qwen2.5-32b_all: {phrase_f1: 0.7821}
      qwen2.5-72b_evidence: {phrase_f1: 0.7761}
      qwen2.5-72b_risk+evidence: {phrase_f1: 0.7874}
      qwen2.5-72b_all: {phrase_f1: 0.7786}
  factors:
    source: *paper
    posts: 1635
    users: 153
    labels: {hopelessness: 745, sexual orientation related issues: 8}
    scores:
      mental-roberta_factors: {macro_f1: 0.4507}
      gpt-5.4_published: {macro_f1: 0.6191}
      qwen2.5-32b_zero-shot: {macro_f1: 0.6384}
      qwen2.5-72b_zero-shot: {macro_f1: 0.6507}
      qwen3-32b_zero-shot: {macro_f1: 0.6345}
      llama3.3-70b_zero-shot: {macro_f1: 0.6225}
      qwen2.5-32b_full: {macro_f1: 0.6734}
      qwen2.5-32b_factors: {macro_f1: 0.7000}
      qwen2.5-32b_all: {macro_f1: 0.6683}
      qwen2.5-72b_factors: {macro_f1: 0.7207}
      qwen2.5-72b_all: {macro_f1: 0.6847}
      qwen3+32b_factors: {macro_f1: 0.7160}
      32b+72b_factors: {macro_f1: 0.7309}
