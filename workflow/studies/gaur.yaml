# The floors on 500 Reddit users, labelled by the annotators of Gaur et al. (WWW 2019,
# doi 10.5281/zenodo.2667859, CC BY 4.0). To use a copy that you have, add: --config labelled=FILE
study: gaur
codebook: gaur

data:
  download:
    url: https://zenodo.org/records/2667859/files/500_Reddit_users_posts_labels.csv
    sha256: 7be0336be18f5b198f260b46fccab7abf7ddb4dd593c7b57829f7f9a7d765b24

mixes:
  risk: [risk]

systems:
  tfidf: {kind: tfidf, mix: risk}
  majority: {kind: majority, mix: risk}
