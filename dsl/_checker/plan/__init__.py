"""From a signature or a call to cases. Every guess is made here."""
