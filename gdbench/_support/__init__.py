"""What any program needs: checked arguments, files, and the limits of the machine."""
