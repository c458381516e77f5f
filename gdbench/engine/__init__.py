"""The one compiled loop, and the recorder that judges what it emits."""
