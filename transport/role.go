package transport

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
)

// Role is what a certificate entitles its holder to. A certificate carries
// exactly one, as an organizational unit of its subject: OU=coordd-node,
// OU=coordd-admin or OU=coordd-worker. Other units are ignored.
type Role string

// The roles, from the least trusted to the most.
const (
	RoleNone   Role = ""
	RoleWorker Role = "worker"
	RoleAdmin  Role = "admin"
	RoleNode   Role = "node"
)

// Unit returns the organizational unit that carries r in a certificate.
func (r Role) Unit() string { return "coordd-" + string(r) }

// RoleOf returns the role of whoever sent r to a Port. With TLS that is the role
// in the verified client certificate, or RoleNone. A plaintext port trusts all
// who reach it, so there it is RoleNode.
func RoleOf(r *http.Request) Role {
	// The connection is asked, not r.TLS: an HTTP/2 client can make that nil by
	// naming the scheme "http".
	from, ok := r.Context().Value(arrivalKey{}).(arrival)
	if !ok {
		return RoleNone
	}
	if from.port.certs == nil {
		return RoleNode
	}
	conn, ok := from.conn.(*tls.Conn)
	if !ok {
		return RoleNone
	}
	chains := conn.ConnectionState().VerifiedChains
	if len(chains) == 0 {
		return RoleNone
	}
	role, _ := certRole(chains[0][0])
	return role
}

func certRole(cert *x509.Certificate) (Role, error) {
	roles := slices.DeleteFunc([]Role{RoleNode, RoleAdmin, RoleWorker}, func(r Role) bool {
		return !slices.Contains(cert.Subject.OrganizationalUnit, r.Unit())
	})
	if len(roles) != 1 {
		return RoleNone, fmt.Errorf("certificate %q must carry exactly one role: OU=%s, OU=%s or OU=%s",
			cert.Subject, RoleNode.Unit(), RoleAdmin.Unit(), RoleWorker.Unit())
	}
	return roles[0], nil
}
