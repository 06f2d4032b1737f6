# A draft by `riskfold init --from`. docs/config.md lists every key.
study: {{ name | yaml }}
# What measured best. `paper` gives the paper's recipe.
preset: strong
codebook: codebook.yaml
{% if settled.mapped %}
labelled:
  file: {{ file | string | yaml }}
  columns: {{ settled.mapped | yaml }}  # other columns have the usual names of these
{% else %}
labelled: {{ file | string | yaml }}
{% endif %}
{% if bad_rows %}

data:
  bad_rows: drop  # {{ bad_rows }} row(s) cannot be read, and every table says so
{% endif %}

{% if "validation" in roles.parts %}
# In place of folds.
validation:
  column: {{ roles.split_column | yaml }}
  value: {{ roles.parts.validation | yaml }}
  training: {{ roles.parts.training | yaml }}
{% else %}
folds:
  count: {{ folds }}
{% endif %}
{% if "test" in roles.parts %}
test:
  column: {{ roles.split_column | yaml }}
  value: {{ roles.parts.test | yaml }}
{% endif %}

mixes:
  all: {{ settled.tasks | list | yaml }}
{% if labelled_tasks %}
  labels: {{ labelled_tasks | yaml }}
{% endif %}

# What any model must beat. TF-IDF quotes no evidence.
systems:
{% if labelled_tasks %}
{% if min_users is defined %}
  tfidf: {kind: tfidf, mix: labels, min_users: {{ min_users }}}  # no rarer word, so that it can be exported
{% else %}
  tfidf: {kind: tfidf, mix: labels}
{% endif %}
{% endif %}
  majority: {kind: majority, mix: all}
{% if advice.reads %}
  # It reads each label's definition, so write those in codebook.yaml first.
  probe: {kind: probe, backbone: deberta-large, mix: labels}
{% endif %}

# Empty this list to run what measured best on a file of this size, and then name that under `final`.
not_run: {{ (["deberta-large"] * advice.reads + ["smollm2-135m"] * advice.trains) | yaml }}
backbones:
{% if advice.reads %}
  deberta-large:
    model: MoritzLaurer/deberta-v3-large-zeroshot-v2.0
    revision: cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2
    quantisation: none
    dtype: float32
{% endif %}
{% if advice.trains %}
  smollm2-135m:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    # These three suit a small model on a CPU. Remove them for a large one on a GPU.
    quantisation: none
    dtype: float32
    gradient_checkpointing: false
grid:
  backbones: [smollm2-135m]
  mixes: [all]
{% endif %}

# What answers new posts.
final:
{% for task in labelled_tasks or settled.tasks %}
  {{ task | yaml }}: {{ "tfidf" if labelled_tasks else "majority" }}
{% endfor %}

tables:
  # Gives \rf{{ prefix }}score and the like, so that this study can share a paper with others.
  latex_prefix: {{ prefix | yaml }}
