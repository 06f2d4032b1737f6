"""These jobs read a corpus, score it shard by shard, and summarise the answers."""
