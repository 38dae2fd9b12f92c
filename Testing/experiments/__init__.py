"""The experiments of Zhong et al. (2021). docs/experiments.md gives their method and results."""
