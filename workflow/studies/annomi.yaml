# Early alarms on 133 demonstration conversations, labelled by the annotators of Wu et al. (ICASSP 2022,
# github.com/uccollab/AnnoMI; released for research). To use a copy that you have, add: --config labelled=FILE
study: annomi
preset: strong
codebook: workflow/codebooks/annomi.yaml

data:
  download:
    url: https://raw.githubusercontent.com/uccollab/AnnoMI/42936645ec3857a9c84ab296a36a3c34b779ef49/AnnoMI-simple.csv
    sha256: b178db3b0b9858a0fa4ed670dabeccd63e975ba67e141d7ae16f2e8214f78e61

backbones:
  minilm:
    model: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    quantisation: none
    dtype: float32

mixes:
  quality: [quality]

systems:
  probe: {kind: probe, backbone: minilm, mix: quality}
  tfidf: {kind: tfidf, mix: quality}
  majority: {kind: majority, mix: quality}

final:
  quality: probe

tables:
  # Its pooling was chosen on these conversations, among others.
  tuned: [tfidf]
  prevalence: {quality: 0.05}
