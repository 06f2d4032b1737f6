# The preset `strong` on a sample of the CAMS corpus (Garg et al., LREC 2022; github.com/drmuskangarg/CAMS).
# Add: --config labelled=IntentSDCNL_Training.csv
study: cams-strong
preset: strong
codebook: workflow/codebooks/cams.yaml

data:
  bad_rows: drop
  sample: 1000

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
  both: [cause, evidence]
  cause: [cause]

grid:
  backbones: [smollm2-135m]
  mixes: [both]

# Its posts are long. The preset takes 2.
training:
  epochs: 1

systems:
  tfidf: {kind: tfidf, mix: cause}

comparisons:
  - [smollm2-135m_both, tfidf]
