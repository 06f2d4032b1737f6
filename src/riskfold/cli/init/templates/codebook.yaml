# Drafted from the columns of {{ file.name | yaml }}. docs/data.md explains codebooks.
# A probe reads the labels' definitions. A prompted model also reads the prompt. TF-IDF reads neither.
columns:
{% for role, (column, reason) in roles.columns.items() %}
  {{ role }}: {{ column | yaml }}  # {{ reason }}
{% endfor %}
{% if "user" not in roles.columns %}
  # You said that no column names the writer, so one writer's posts can be in several folds.
  # That can inflate the scores.
{% endif %}

tasks:
{% for name, task in settled.tasks.items() %}
  {{ name | yaml }}:
    kind: {{ task.kind }}  # {{ task.reason }}
{% if task.column %}
    column: {{ task.column | yaml }}
{% endif %}
{% if task.separator %}
    separator: {{ task.separator | yaml }}
{% endif %}
{% if task.metric %}
    metric: {{ task.metric }}
{% endif %}
{% if task.kind == "choice" %}
    ordered: {{ task.ordered | lower }}  # true means that the labels are a scale, lowest first
{% if task.positive and not task.ordered %}
    positive: {{ task.positive | yaml }}  # the positive label for sensitivity and AUROC
{% endif %}
{% endif %}
{% if task.kind != "spans" and "user" in roles.columns %}
    # unit: user  # uncomment if each user has one label for all of their posts
{% endif %}
{% if task.is_multi_hot %}
    # The file does not name these labels. Rename them, but keep their order, which matches the 0s and 1s.
{% endif %}
{% if task.labels %}
    labels:  # define each by a sentence that is true of its posts, such as "The writer feels hopeless."
{% for label in task.labels %}
      {{ label | yaml }}: ""
{% endfor %}
{% endif %}
    prompt: |
      {{ prompts[task.kind] | indent(6) }}
{% endfor %}
{% if settled.reading %}
# docs/formats.md explains these keys.
reading:
{% for key, value in settled.reading.items() %}
  {{ key }}: {{ value | yaml }}
{% endfor %}

{% endif %}
{% if settled.unused %}
# Columns that are not used: {{ settled.unused | yaml }}
{% endif %}
