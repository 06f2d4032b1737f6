# The quality of a counselling conversation, after Wu et al. (ICASSP 2022). The wording is ours.
# A "user" here is a conversation, and a "post" is one turn of either speaker.
columns:
  user: transcript_id
  post: utterance_text
  order: utterance_id

tasks:
  quality:
    kind: choice
    unit: user
    column: mi_quality
    positive: low
    metric: auroc
    labels:
      high: The speaker listens, reflects or asks an open question.
      low: The speaker lectures, warns or argues.
