# Always loaded, and it wins over any other profile key by key: keep resources out of it.

# Not `code` or `software-env`: editing a comment must not cost GPU days.
rerun-triggers: [mtime, params, input]
keep-going: true
# Results are written atomically and checked by digest, so a job that outlived its Snakemake counts.
ignore-incomplete: true
