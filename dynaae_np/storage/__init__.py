"""The files of agents and translators."""
