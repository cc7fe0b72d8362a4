"""The network connectors: injected attacks, Abilene, speed and memory."""
