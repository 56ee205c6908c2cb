package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/troupe-mq/troupe/messages/settings"
)

// maxPEM is several times the size of a system's whole list of authorities.
const maxPEM = 4 << 20

// source is PEM text and where it came from. No error shows the text.
type source struct {
	name string
	text []byte
}

// readSource gives the file if one is named, and otherwise the value of key.
func readSource(file string, value settings.Secret, key string) (source, error) {
	if file == "" {
		return source{key, []byte(value.Reveal())}, nil
	}
	if strings.Contains(file, "-----") {
		return source{}, fmt.Errorf("a setting that takes the name of a file holds PEM text: use %s for that", key)
	}
	f, err := os.Open(file)
	if err != nil {
		return source{}, err
	}
	text, err := io.ReadAll(io.LimitReader(f, maxPEM+1))
	if len(text) > maxPEM {
		err = fmt.Errorf("%s is larger than %d bytes", file, maxPEM)
	}
	return source{file, text}, errors.Join(err, f.Close())
}

// pemBlock needs no line breaks, which a settings file takes out of a value.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// blocks gives the blocks whose type ends in kind. Any damage is an error, since a file that
// is half written must not be taken for a shorter one.
func (s source) blocks(kind string) ([]*pem.Block, error) {
	if bytes.HasPrefix(s.text, []byte{0xfe, 0xed, 0xfe, 0xed}) || bytes.HasPrefix(s.text, []byte{0x30, 0x82}) {
		return nil, fmt.Errorf("%s is a Java key store or DER, and only PEM is supported: docs/security.md says how to convert it", s.name)
	}
	found := pemBlock.FindAllSubmatch(s.text, -1)
	if bytes.Count(s.text, []byte("-----BEGIN ")) != len(found) {
		return nil, fmt.Errorf("%s has a PEM block with no end", s.name)
	}
	var blocks []*pem.Block
	for _, parts := range found {
		if !bytes.HasSuffix(parts[1], []byte(kind)) {
			continue
		}
		if bytes.HasPrefix(parts[1], []byte("ENCRYPTED")) || bytes.Contains(parts[2], []byte("DEK-Info:")) {
			return nil, fmt.Errorf("the key in %s is encrypted: decrypt it with `openssl pkey`, and let only the broker read it", s.name)
		}
		der, err := base64.StdEncoding.DecodeString(string(bytes.Join(bytes.Fields(parts[2]), nil)))
		if err != nil {
			return nil, fmt.Errorf("%s has a damaged PEM block: %w", s.name, err)
		}
		blocks = append(blocks, &pem.Block{Type: string(parts[1]), Bytes: der})
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s holds no PEM %s", s.name, strings.ToLower(kind))
	}
	return blocks, nil
}

func (s source) certificates() ([]*x509.Certificate, error) {
	blocks, err := s.blocks("CERTIFICATE")
	if err != nil {
		return nil, err
	}
	certificates := make([]*x509.Certificate, len(blocks))
	for i, block := range blocks {
		if certificates[i], err = x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("certificate %d of %s: %w", i+1, s.name, err)
		}
	}
	return certificates, nil
}

func keyPair(chain, key source) (tls.Certificate, error) {
	certificates, err := chain.certificates()
	if err != nil {
		return tls.Certificate{}, err
	}
	keys, err := key.blocks("PRIVATE KEY")
	if err != nil {
		return tls.Certificate{}, err
	}
	var text []byte
	for _, c := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	pair, err := tls.X509KeyPair(text, pem.EncodeToMemory(keys[0]))
	if err != nil {
		return pair, fmt.Errorf("the first certificate of %s and the key of %s: %w", chain.name, key.name, err)
	}
	pair.Leaf = certificates[0]
	return pair, nil
}
