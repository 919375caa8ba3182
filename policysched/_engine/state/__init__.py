"""What the engine knows: pods, gangs, quota and the room that is set aside."""
