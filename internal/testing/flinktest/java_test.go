//go:build flink

package flinktest_test

import (
	"archive/zip"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"encoding/xml"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
)

// TestJava runs the JUnit tests of flink/, Flink's contract tests among them, on real nodes.
func TestJava(t *testing.T) {
	r := start(t, flinktest.Flink2, harness.Config{Nodes: 1})
	r.makeTLSDirectories()
	reports := filepath.Join(r.jars.Root, "flink/target/surefire-reports")
	r.Must(os.RemoveAll(reports))
	r.Must(
		r.jars.Maven(r.Ctx, "flink", "surefire:test", "-Dcoordd.addr="+r.Nodes[0].Addr, "-Dcoordd.tls="+r.Path("tls")),
	)
	for _, class := range []string{"CheckpointStoreContractTest", "IdCounterContractTest", "RulesTest", "InputTest"} {
		if len(must(filepath.Glob(filepath.Join(reports, "TEST-*"+class+".xml")))(t)) != 1 {
			t.Errorf("%s did not run", class)
		}
	}
	for _, file := range must(filepath.Glob(filepath.Join(reports, "TEST-*.xml")))(t) {
		var suite struct {
			Name    string `xml:"name,attr"`
			Tests   int    `xml:"tests,attr"`
			Skipped int    `xml:"skipped,attr"`
		}
		r.Must(xml.Unmarshal(must(os.ReadFile(file))(t), &suite))
		if t.Logf("%+v", suite); suite.Tests == 0 || suite.Skipped > 0 {
			t.Errorf("%s skipped tests", suite.Name)
		}
	}
}

func TestTheJarHoldsOnlyItsOwnClasses(t *testing.T) {
	t.Parallel()
	jar := must(zip.OpenReader(must(build())(t).Coordd))(t)
	defer jar.Close()
	for _, file := range jar.File {
		if !file.FileInfo().IsDir() && !strings.HasPrefix(file.Name, "io/coordd/flink/") &&
			!strings.HasPrefix(file.Name, "META-INF/maven/io.coordd/") && file.Name != "META-INF/MANIFEST.MF" {
			t.Errorf("the jar holds %s", file.Name)
		}
	}
	for _, class := range []string{"Flink1HaServices", "Flink2HaServices"} {
		must(jar.Open("io/coordd/flink/" + class + ".class"))(t).Close()
	}
}

// makeTLSDirectories makes those that InputTest names. One that a server uses also has its address, in the file addr.
func (r *rig) makeTLSDirectories() {
	node := r.addTLSNode("--host", "node.example")
	r.Must(os.WriteFile(r.Path("tls/node/addr"), []byte(node), 0o644))
	r.issue("other-ca", "worker", "stranger")
	r.serve(r.issue("ca", "worker", "worker"))

	dir := r.issue("ca", "worker", "worker-sec1")
	key, _ := r.keyPair(dir, "tls").PrivateKey.(*ecdsa.PrivateKey)
	r.writePEM(dir, "tls.key", "EC PRIVATE KEY", must(x509.MarshalECPrivateKey(key))(r.t))

	dir = r.issue("ca", "worker", "worker-pkcs1")
	rsaKey := must(rsa.GenerateKey(rand.Reader, 2048))(r.t)
	r.sign(dir, r.keyPair(dir, "tls").Leaf, rsaKey.Public())
	r.writePEM(dir, "tls.key", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))

	dir = r.issue("ca", "node", "elsewhere")
	leaf := r.keyPair(dir, "tls").Leaf
	leaf.DNSNames = []string{"elsewhere.example"}
	r.sign(dir, leaf, leaf.PublicKey)
	r.serve(dir)
}

func (r *rig) keyPair(dir, name string) tls.Certificate {
	return must(tls.LoadX509KeyPair(filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")))(r.t)
}

func (r *rig) sign(dir string, template *x509.Certificate, key crypto.PublicKey) {
	ca := r.keyPair(r.Path("ca"), "ca")
	r.writePEM(dir, "tls.crt", "CERTIFICATE",
		must(x509.CreateCertificate(rand.Reader, template, ca.Leaf, key, ca.PrivateKey))(r.t))
}

func (r *rig) writePEM(dir, name, kind string, der []byte) {
	r.Must(os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

// serve answers as a node would, under a certificate that no node would start with.
func (r *rig) serve(dir string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "{}")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{r.keyPair(dir, "tls")}, MinVersion: tls.VersionTLS13}
	server.StartTLS()
	r.t.Cleanup(server.Close)
	r.Must(os.WriteFile(filepath.Join(dir, "addr"), []byte(server.Listener.Addr().String()), 0o644))
}
