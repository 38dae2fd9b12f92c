"""Brain-shift correction: from an MRI, an ultrasound sweep and landmarks to the landmarks' new places."""
