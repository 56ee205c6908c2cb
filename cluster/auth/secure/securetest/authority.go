// Package securetest makes certificates for tests.
//
// This package is the broker's own and may change in any release.
package securetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// T is the part of [testing.TB] that is needed.
type T interface {
	Helper()
	TempDir() string
	Fatalf(format string, args ...any)
}

// Certificate is a certificate with its key.
type Certificate struct {
	TLS tls.Certificate
	// CertPEM and KeyPEM are both in File, the key first.
	CertPEM, KeyPEM []byte
	File            string
}

// Authority signs certificates.
type Authority struct {
	// File holds the authority's certificate.
	File string
	own  *Certificate
}

// NewAuthority makes an authority that nobody trusts yet.
func NewAuthority(t T) *Authority {
	t.Helper()
	own := sign(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	check(t, os.WriteFile(own.File, own.CertPEM, 0o600))
	return &Authority{File: own.File, own: own}
}

// Issue makes a certificate that serves a client, or a server on loopback, for a
// day. Each edit may change it before it is signed.
func (a *Authority) Issue(t T, commonName string, edits ...func(*x509.Certificate)) *Certificate {
	t.Helper()
	return sign(t, a.own, &x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, edits...)
}

// Client gives the config of a client that trusts the authority, and shows own if asked.
func (a *Authority) Client(own ...*Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.own.TLS.Leaf)
	for _, c := range own {
		config.Certificates = append(config.Certificates, c.TLS)
	}
	return config
}

// sign lets a certificate with no issuer sign itself.
func sign(t T, issuer *Certificate, template *x509.Certificate, edits ...func(*x509.Certificate)) *Certificate {
	t.Helper()
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	for _, edit := range edits {
		edit(template)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.TLS
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	c := &Certificate{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		File:    filepath.Join(t.TempDir(), rand.Text()+".pem"),
	}
	c.TLS, err = tls.X509KeyPair(c.CertPEM, c.KeyPEM)
	check(t, err)
	check(t, os.WriteFile(c.File, []byte(string(c.KeyPEM)+string(c.CertPEM)), 0o600))
	return c
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("make a certificate: %v", err)
	}
}
