# C-SSRS severity of 1,170 r/SuicideWatch posts, labelled by the annotators of Patil, Tao and Gedhu
# (arXiv:2505.13480, CC BY 4.0). To use copies that you have, add: --config labelled=FILE
# and keep the five labeled_posts_*.csv files beside it.
study: cssrs
codebook: cssrs

data:
  download:
    url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/human_n_llm_labeled_rSuicidewatch_posts.csv
    sha256: 012b76874e5a388c4a84fa1d652eaa0c073b2c0abde8991ae7d015936c2002cb

backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    # Small enough to need neither, and faster without.
    quantisation: none
    gradient_checkpointing: false
    dtype: bfloat16  # on a CPU with no instructions for it (avx512_bf16, amx_bf16), float32 is faster
  distilroberta:
    model: distilbert/distilroberta-base
    revision: fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b
    gradient_checkpointing: false

# To put the paper's six questions to a model yourself, fill this in and empty not_run.
hosts:
  your-model:
    model: its-name
    # url: http://127.0.0.1:8000/v1
not_run: [your-model]

mixes:
  severity: [severity]

grid:
  backbones: [smollm2-135m]
  mixes: [severity]

training:
  learning_rate: 5.0e-4
  examples_per_step: 4
  max_grad_norm: 1.0

systems:
  smollm2-135m_zero-shot: {kind: zero_shot, backbone: smollm2-135m, mix: severity}
  distilroberta_encoder:
    kind: encoder
    backbone: distilroberta
    mix: severity
    # Shorter than the default recipe, for a CPU's sake.
    training: {epochs: 3, learning_rate: 5.0e-5}
  tfidf: {kind: tfidf, mix: severity}
  tfidf_svm: {kind: tfidf_svm, mix: severity}  # the baseline in the authors' code
  majority: {kind: majority, mix: severity}
  six-questions: {kind: hosted, host: your-model, prompt: six_questions, mix: severity}

  # The paper's five hosted models, from the answers that its authors published.
  claude:
    kind: imported
    mix: severity
    columns: {severity: claude_label}
    own_labels: {severity: severity}
    download:
      url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/labeled_posts_claude.csv
      sha256: 21321004cc67d084efbe7350efb69dfc769070d38b2a38bb4b2dd1a930a4801e
  gpt:
    kind: imported
    mix: severity
    columns: {severity: gpt_label}
    own_labels: {severity: severity}
    download:
      url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/labeled_posts_gpt.csv
      sha256: 77ea6889be573f7052e6b722bf4269715494160ac9137f993679dec5c32b5f95
  mistral:
    kind: imported
    mix: severity
    columns: {severity: mistral_label}
    own_labels: {severity: severity}
    download:
      url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/labeled_posts_mistral.csv
      sha256: 83d4fc47907081422a5cc533b5295936d209769209a0709a6fe764b0a81df240
  llama:
    kind: imported
    mix: severity
    columns: {severity: llama_label}
    own_labels: {severity: severity}
    download:
      url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/labeled_posts_llama.csv
      sha256: fcbce5312c15b2949f81da4cb2153fb28bbd0f66d6d868cf646dee91832c2ed7
  gemini:
    kind: imported
    mix: severity
    columns: {severity: gemini_label}
    own_labels: {severity: severity}
    download:
      url: https://raw.githubusercontent.com/av9ash/llm_cssrs_code/951522ca19043d86f9e787b89470e5bf1b55df2b/labelled_data/csv/labeled_posts_gemini.csv
      sha256: f10eea39481b87e94391e2b7736c05a071219a3dcb293dbe8394cf709ea0d11f

ensembles:
  trained:
    members: [smollm2-135m_severity, distilroberta_encoder, tfidf]
  hosted-stack:
    members: [claude, gpt, mistral, llama, gemini]
    method: stack

tables:
  # Its prompt and settings were chosen on these folds: see docs/results.md.
  tuned: [smollm2-135m_severity]

comparisons:
  - [smollm2-135m_severity, tfidf]
  - [smollm2-135m_severity, distilroberta_encoder]
  - [trained, smollm2-135m_severity]
  - [claude, smollm2-135m_severity]
  - [claude, gpt]

published:
  severity:
    source: Patil, Tao and Gedhu (arXiv:2505.13480)
    posts:
      claude (own file): 1195
      gpt (own file): 1161
      mistral (own file): 1196
      llama (own file): 1192
      gemini (own file): 1195
    scores:
      claude (own file):
        {accuracy: 0.7331, weighted_f1: 0.7505, qwk: 0.8758, spearman: 0.8809, mae: 0.4502, mse: 1.0427}
      gpt (own file):
        {accuracy: 0.7278, weighted_f1: 0.7384, qwk: 0.8692, spearman: 0.8843, mae: 0.4884, mse: 1.1481}
      mistral (own file):
        {accuracy: 0.7132, weighted_f1: 0.7208, qwk: 0.8767, spearman: 0.8640, mae: 0.4398, mse: 1.0067}
      llama (own file):
        {accuracy: 0.6560, weighted_f1: 0.6839, qwk: 0.8444, spearman: 0.8766, mae: 0.6049, mse: 1.3633}
      gemini (own file):
        {accuracy: 0.5958, weighted_f1: 0.6160, qwk: 0.8322, spearman: 0.8308, mae: 0.6285, mse: 1.3565}
