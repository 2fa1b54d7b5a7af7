//go:build python

package python_test

import (
	"os/exec"
	"testing"

	"github.com/coordd/coordd/internal/testing/pgtest"
)

func TestPostgreSQL(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Fatal(err) // Under this tag, a skipped test would pass for one that ran.
	}
	server, err := pgtest.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	t.Setenv("PGPASSWORD", server.Password)
	conn, err := server.Connect(t.Context(), "postgres")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), "CREATE TABLE orders (id bigint PRIMARY KEY, name text)"); err != nil {
		t.Fatal(err)
	}
	runPython(t, "postgres", server.URL("postgres"))
}
