"""The target `corpus`: files of posts, scored in shards by the final system."""
