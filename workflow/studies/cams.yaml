# An example of a study with its own codebook, on a sample of the CAMS corpus (Garg et al., LREC 2022;
# github.com/drmuskangarg/CAMS). Add: --config labelled=IntentSDCNL_Training.csv
study: cams
codebook: workflow/codebooks/cams.yaml

data:
  bad_rows: drop
  sample: 300

folds:
  count: 2

backbones:
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    gradient_checkpointing: false

mixes:
  both: [cause, evidence]

grid:
  backbones: [smollm2-135m]
  mixes: [both]

training:
  learning_rate: 5.0e-4
  max_post_tokens: 256

scoring:
  max_new_tokens: 32
