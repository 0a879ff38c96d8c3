package pki

import "crypto/x509"

// FingerprintOf is CA.Fingerprint for a certificate that a peer presented.
func FingerprintOf(cert *x509.Certificate) string { return digest(cert.RawSubjectPublicKeyInfo) }
