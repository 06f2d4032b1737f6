# GoEmotions with 500 training and 1,000 development comments. goemotions.yaml names their source and terms.
# Each file here is Python's random.Random(0).sample(lines, count) of the authors' file with that name.
study: goemotions-few
preset: strong
codebook: workflow/codebooks/goemotions.yaml
labelled: few/train.tsv
validation: few/dev.tsv

backbones:
  deberta-base:
    model: MoritzLaurer/deberta-v3-base-zeroshot-v2.0
    revision: 8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8
    quantisation: none
    dtype: float32
  distilroberta:
    model: distilbert/distilroberta-base
    revision: fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    quantisation: none
    dtype: float32
    gradient_checkpointing: false

mixes:
  emotions: [emotions]

grid:
  backbones: [distilroberta, smollm2-135m]
  mixes: [emotions]

systems:
  probe: {kind: probe, backbone: deberta-base, mix: emotions}
  tfidf: {kind: tfidf, mix: emotions}

comparisons:
  - [probe, tfidf]
  - [probe, distilroberta_emotions]
  - [probe, smollm2-135m_emotions]
