"""The last stage of reading: posts are divided into folds, a validation part and test sets."""
