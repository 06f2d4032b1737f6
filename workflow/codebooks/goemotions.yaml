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
    statements:
      admiration: The writer expresses admiration.
      amusement: The writer expresses amusement.
      anger: The writer expresses anger.
      annoyance: The writer expresses annoyance.
      approval: The writer expresses approval.
      caring: The writer expresses caring.
      confusion: The writer expresses confusion.
      curiosity: The writer expresses curiosity.
      desire: The writer expresses desire.
      disappointment: The writer expresses disappointment.
      disapproval: The writer expresses disapproval.
      disgust: The writer expresses disgust.
      embarrassment: The writer expresses embarrassment.
      excitement: The writer expresses excitement.
      fear: The writer expresses fear.
      gratitude: The writer expresses gratitude.
      grief: The writer expresses grief.
      joy: The writer expresses joy.
      love: The writer expresses love.
      nervousness: The writer expresses nervousness.
      optimism: The writer expresses optimism.
      pride: The writer expresses pride.
      realization: The writer expresses realization.
      relief: The writer expresses relief.
      remorse: The writer expresses remorse.
      sadness: The writer expresses sadness.
      surprise: The writer expresses surprise.
      neutral: The writer expresses no emotion.
    prompt: |
      Say for each emotion whether the comment expresses it.

      Comment:
      {post}
