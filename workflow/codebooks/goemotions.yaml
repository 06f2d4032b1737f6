# The labels of GoEmotions (Demszky et al., ACL 2020), in the order by which its files number them.
reading:
  header: [post, emotions, row_id]
  codes: {emotions: from 0}

tasks:
  emotions:
    kind: checklist
    labels:
      - admiration
      - amusement
      - anger
      - annoyance
      - approval
      - caring
      - confusion
      - curiosity
      - desire
      - disappointment
      - disapproval
      - disgust
      - embarrassment
      - excitement
      - fear
      - gratitude
      - grief
      - joy
      - love
      - nervousness
      - optimism
      - pride
      - realization
      - relief
      - remorse
      - sadness
      - surprise
      - neutral
    prompt: |
      Say for each emotion whether the comment expresses it.

      Comment:
      {post}
