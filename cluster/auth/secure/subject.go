package secure

import (
	"cmp"
	"crypto/tls"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// User gives the name that a client's verified certificate maps to, or "" if the
// client has shown none.
func (id *Identity) User(state tls.ConnectionState) (string, error) {
	if len(state.VerifiedChains) == 0 {
		return "", nil
	}
	subject, err := formatSubject(state.VerifiedChains[0][0].RawSubject)
	if err != nil {
		return "", err
	}
	name, ok := id.settings.Rules.User(subject)
	if !ok {
		return "", fmt.Errorf("no rule of ssl.principal.mapping.rules makes a name of the subject %q", subject)
	}
	return name, nil
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is one part of a subject. encoding/asn1 knows a set by its type's name.
type attributeSET []attribute

// keywords are the attributes to which RFC 2253 gives names.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// formatSubject spells a subject as Java does, so that ACLs written for Kafka match.
// Go's own spelling reorders the parts, and has other names for some.
func formatSubject(der []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(der, &sets); err != nil {
		return "", fmt.Errorf("the certificate's subject: %w", err)
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var pairs []string
		for _, a := range set {
			pair, err := a.format()
			if err != nil {
				return "", err
			}
			pairs = append(pairs, pair)
		}
		parts = append(parts, strings.Join(pairs, "+"))
	}
	return strings.Join(parts, ","), nil
}

// textTags are the types of value that Java spells as text. It spells the others in hex.
var textTags = []int{asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String, asn1.TagBMPString}

func (a attribute) format() (string, error) {
	name, known := keywords[a.Type.String()]
	if !known || !slices.Contains(textTags, a.Value.Tag) {
		return fmt.Sprintf("%s=#%x", cmp.Or(name, a.Type.String()), a.Value.FullBytes), nil
	}
	var text string
	_, err := asn1.Unmarshal(a.Value.FullBytes, &text)
	// The library drops the final zero of a BMPString, which would let one name pass for another.
	if err == nil && a.Value.Tag == asn1.TagBMPString && 2*utf8.RuneCountInString(text) != len(a.Value.Bytes) {
		err = errors.New("it ends in a zero")
	}
	if err != nil {
		return "", fmt.Errorf("the %s of the certificate's subject is not valid text, so the certificate must be issued again: %w", name, err)
	}
	return name + "=" + escape(text), nil
}

// escape keeps a value from passing for several attributes.
func escape(value string) string {
	const blanks = " \r"
	first, last := len(value)-len(strings.TrimLeft(value, blanks)), len(strings.TrimRight(value, blanks))
	var b strings.Builder
	for i, r := range value {
		switch {
		case r == 0:
			b.WriteString(`\00`)
			continue
		case i < first || i >= last || strings.ContainsRune(`,=+<>#;"\`, r):
			b.WriteByte('\\')
		}
		b.WriteRune(r)
	}
	return b.String()
}
