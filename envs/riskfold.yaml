# For `snakemake --software-deployment-method conda`. Snakemake builds the environment from a copy of
# this file in .snakemake/conda/, so the paths below start there.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -r ../../envs/requirements.txt
      - -e ../..
