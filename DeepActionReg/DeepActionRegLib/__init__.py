"""The logic and the panel of DeepActionReg."""
