# C-SSRS severity of 1,170 r/SuicideWatch posts, labelled by the annotators of Patil, Tao and Gedhu
# (arXiv:2505.13480, CC BY 4.0). To use a copy that you have, add: --config labelled=FILE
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
    # Small enough to need neither, and faster without. On a CPU that lacks bfloat16, set dtype: float32.
    quantisation: none
    gradient_checkpointing: false

mixes:
  severity: [severity]

grid:
  backbones: [smollm2-135m]
  mixes: [severity]

training:
  learning_rate: 5.0e-4
