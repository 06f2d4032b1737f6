# The IEEE BigData 2026 Cup on explainable suicide risk assessment (arXiv:2610.00610).
# Label names, their order and the column names are the organisers'. The wording is ours.
columns:
  row_id: row_id
  user: anon_user_id
  post: post

subscores:
  task1: [risk, evidence]

tasks:
  risk:
    kind: choice
    ordered: true
    weight: 0.4
    column: suicide risk
    submission_column: risk_level
    answer_prefix: "Risk level:"
    labels:
      Indicator: the post does not explicitly mention suicide.
      Ideation: the writer explicitly expresses suicidal thoughts, with no plan.
      Behavior: the writer explicitly expresses suicidal thoughts, together with self-harm or a plan.
      Attempt: the writer reports a suicide attempt, recent or in the past.
    statements:
      Indicator: ""
      Ideation: The writer thinks about killing themselves.
      Behavior: The writer has harmed themselves or has a plan for suicide.
      Attempt: The writer has attempted suicide.
    prompt: |
      Read the social-media post and choose the writer's suicide risk level. If several levels apply, choose the one listed last.

      {definitions}

      Post:
      {post}

  evidence:
    kind: spans
    explains: risk
    weight: 0.3
    column: evidence for suicide risk level
    preamble_end: "phrases that lead to this assessment:"
    answer_prefix: "Evidence:"
    prompt: |
      Read the social-media post and copy the shortest spans that justify its suicide risk level: words that express suicidal thoughts, self-harm, a plan or an attempt. Copy each span exactly as it is written, one per line. If the post has no such span, write none.

      Post:
      {post}

  factors:
    kind: checklist
    weight: 0.3
    column: factors
    labels:
      # Risk factors
      mental health issues: the writer has an existing mental disorder.
      physical health/characteristic: illness, pain, weight or another bodily problem.
      substance use: uncontrolled use of drugs, alcohol or tobacco.
      hopelessness: the writer feels without hope, trapped or stuck.
      emotion dysregulation: trouble regulating anxiety, anger or another emotion.
      low self-esteem: the writer feels worthless, hates themselves or feels a burden.
      poor school performance: failed tests or bad grades.
      low socio-economic status: unemployment, poverty or homelessness.
      interpersonal violence: violence or assault outside the home.
      prior self-harm or suicidal thought/attempt: self-harm, or a suicidal thought, plan or attempt, in the past.
      poor social support: loneliness, isolation, rejection or neglect.
      interpersonal difficulty: trouble making friends or socialising.
      dysfunctional family: family problems that harm the writer.
      exposure to others' suicide: another person's suicidal thoughts, attempt or death by suicide.
      stressful life event: a hard event that falls short of trauma.
      traumatic experience: an event that overwhelms the writer's ability to cope.
      cognitive deficits: difficulty thinking, remembering or concentrating.
      suicide means (with access): the post mentions a potential means, or access to one.
      sexual orientation related issues: distress tied to the writer's sexual or gender identity.
      # Protective factors
      social support: support from family, a partner, friends or professionals.
      coping strategy: something that the writer does to deal with stress.
      psychological capital: hope, resilience or optimism.
      sense of responsibility: a felt duty to stay alive, for the writer's own sake or for others.
      meaning in life: a purpose, or reasons to live.
    statements:
      mental health issues: The writer has a mental disorder.
      physical health/characteristic: The writer has an illness, pain or another problem with their body.
      substance use: The writer misuses drugs, alcohol or tobacco.
      hopelessness: The writer feels hopeless or trapped.
      emotion dysregulation: The writer cannot control their anxiety, anger or other emotions.
      low self-esteem: The writer feels worthless or hates themselves.
      poor school performance: The writer is doing badly at school or university.
      low socio-economic status: The writer is unemployed, poor or homeless.
      interpersonal violence: The writer has been assaulted or bullied outside their home.
      prior self-harm or suicidal thought/attempt: The writer has harmed themselves or been suicidal in the past.
      poor social support: The writer is lonely, rejected or neglected.
      interpersonal difficulty: The writer finds it hard to make friends or socialise.
      dysfunctional family: The writer's family treats them badly.
      exposure to others' suicide: Someone whom the writer knows has been suicidal or has died by suicide.
      stressful life event: Something stressful has happened in the writer's life.
      traumatic experience: The writer has been through a traumatic experience.
      cognitive deficits: The writer has difficulty thinking, remembering or concentrating.
      suicide means (with access): The writer mentions a means of suicide.
      sexual orientation related issues: The writer is distressed about their sexual orientation or gender identity.
      social support: The writer gets support from family, friends or professionals.
      coping strategy: The writer does something to cope with their stress.
      psychological capital: The writer feels hopeful or determined.
      sense of responsibility: The writer feels a duty to stay alive.
      meaning in life: The writer has a purpose or a reason to live.
    prompt: |
      Read the social-media post and decide which of these risk and protective factors it shows. A post can show any number of them.

      {definitions}

      Post:
      {post}

      Answer Yes or No for each factor, one per line, in this order: {labels}.
    # The paper's three prompt families for a hosted model. Its own prompts draw on the NVDRS coding
    # manual and are not in the text that we have: these follow its description of them, not the manual.
    hosted_prompts:
      definitions:
        prompt: |
          You are coding a social-media post for a research study. Decide for each factor whether the post shows it.

          {definitions}

          Post:
          {post}
      guidance:
        prompt: |
          You are coding a social-media post for a research study. Decide for each factor whether the post shows it. Where a definition comes with coding guidance, follow that guidance.

          {definitions}

          Post:
          {post}
        guidance:
          mental health issues: Code a named disorder, a diagnosis or treatment for one. Sadness alone is not enough.
          substance use: Code dependence, bingeing or use that causes harm. An occasional drink and medicine taken as prescribed do not count.
          emotion dysregulation: Code emotion that the writer describes as overwhelming or out of control, such as panic, rage or constant crying.
          interpersonal violence: Code assault or violent bullying by someone outside the household. Violence at home belongs to dysfunctional family.
          prior self-harm or suicidal thought/attempt: Code only what came before the present crisis, including thoughts that have gone on for a long time.
          poor social support: Code the absence or loss of people to rely on. Trouble in forming ties belongs to interpersonal difficulty.
          dysfunctional family: Code abuse, neglect or lasting conflict in the family. One quarrel is not enough.
          stressful life event: Code a particular event, such as a break-up or a lost job. General unhappiness is not an event.
          traumatic experience: Code an event such as abuse or a violent loss whose effect on the writer lasts.
          suicide means (with access): Code a means that the writer names for themselves. A figure of speech does not count.
          coping strategy: Code any deliberate way of handling distress, including seeking help or distraction, whether or not it works.
          psychological capital: Code the writer's own hope or resolve, even if it is faint.
      strictness:
        prompt: |
          You are coding a social-media post for a research study. Decide for each factor whether the post shows it. Factors differ in how much evidence they need.
          Strict: only if the post states it outright.
          Lenient: also if the post merely suggests it.
          Any other: if the post states it or clearly implies it.

          {definitions}

          Post:
          {post}
        guidance:
          mental health issues: Strict.
          substance use: Strict.
          hopelessness: Lenient.
          emotion dysregulation: Lenient.
          low self-esteem: Lenient.
          poor school performance: Strict.
          interpersonal violence: Strict.
          poor social support: Lenient.
          exposure to others' suicide: Strict.
          traumatic experience: Strict.
          cognitive deficits: Strict.
          sexual orientation related issues: Strict.
          coping strategy: Lenient.
          psychological capital: Lenient.
          meaning in life: Strict.
