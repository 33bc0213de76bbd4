"""Tests against real tmux and the real `claude`, with only the model scripted."""
