package settings

import (
	"regexp"
	"slices"
	"strings"
)

var hostPattern = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

func consoleKeys(b *Broker) []key {
	hosts := listOf("a list of host names without ports, such as `console.example.com` or `*.example.com`", func(items []string) bool {
		if slices.ContainsFunc(items, func(item string) bool { return !hostPattern.MatchString(item) }) {
			return false
		}
		b.HTTPAllowedHosts = nil
		for _, item := range items {
			b.HTTPAllowedHosts = append(b.HTTPAllowedHosts, strings.ToLower(item))
		}
		return true
	})
	return []key{
		{name: "http.allowed.hosts", form: hosts, scope: perBroker,
			doc: "Further names by which the HTTP port is reached. IP addresses, `localhost`, the machine's name and the hosts that the broker listens on or advertises are always allowed."},
	}
}
