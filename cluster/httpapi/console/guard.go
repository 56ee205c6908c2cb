package console

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// policy lets the pages load only their own files, and makes the browser refuse every
// way of turning a string into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var crossOrigin http.CrossOriginProtection

// screen holds the guards that apply whether or not there is a sign-in. They keep a
// page of another site from using a browser that can reach the broker.
func (c *Console) screen(w http.ResponseWriter, r *http.Request) error {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	if !expectedHost(r.Host, slices.Concat(c.config.Hosts, c.settings().HTTPAllowedHosts)) {
		return problemf(http.StatusForbidden, "unexpected_host",
			"This broker is not known as %.260q. Use its IP address, or add the name to the setting http.allowed.hosts.", r.Host)
	}
	if crossOrigin.Check(r) != nil {
		return problemf(http.StatusForbidden, "cross_site", "A page of another site may not write to this broker.")
	}
	return nil
}

// expectedHost stops DNS rebinding, in which a site points its own name at the broker.
// That takes a name, so any IP address passes.
func expectedHost(header string, names []string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(header, "["), "]")
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return true
	}
	return host != "" && slices.ContainsFunc(names, func(name string) bool {
		if domain, wild := strings.CutPrefix(name, "*."); wild {
			return strings.HasSuffix(host, "."+domain)
		}
		return strings.EqualFold(host, strings.TrimSuffix(name, "."))
	})
}

// addressOf believes no forwarding header, which any caller could write.
func addressOf(r *http.Request) netip.Addr {
	remote, _ := netip.ParseAddrPort(r.RemoteAddr) // Anything but TCP gives the zero address.
	return remote.Addr().Unmap().WithZone("")
}
