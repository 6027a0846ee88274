"""Reading, sampling and saving the replay buffers of Stable-Baselines3."""
