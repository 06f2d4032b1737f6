"""The language-model engine: QLoRA training and scoring on prefix trees."""
