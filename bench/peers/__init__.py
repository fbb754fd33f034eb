"""The peers' side of the comparison. These modules run in the peers' own environment."""
