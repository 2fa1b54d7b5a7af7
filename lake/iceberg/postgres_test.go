//go:build connectors

package iceberg

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/internal/testing/pgtest"
	"github.com/coordd/coordd/lake/internal/parquetfile"
)

// postgresColumns have a type in SQL, a value, the type that they should get, and the value as read.py prints it.
var postgresColumns = [][4]string{
	{"boolean NOT NULL DEFAULT false", "true", "boolean", "true"},
	{"smallint", "-3", "int32", "-3"},
	{"oid", "4294967295", "int64", "4294967295"},
	{"real", "0.5", "float", "0.5"},
	{"float8", "1e23", "double", "1e+23"},
	{"numeric(12,2)", "10", "decimal(12,2)", `"10.00"`},
	{"numeric(38,0)", strings.Repeat("9", 38), "decimal(38,0)", `"` + strings.Repeat("9", 38) + `"`},
	{"numeric(39,1)", "1.5", "string", `"1.5"`},
	{"numeric(2,-3)", "99000", "decimal(5,0)", `"99000"`},
	{"numeric(2,4)", "0.0099", "decimal(4,4)", `"0.0099"`},
	{"numeric", "1e-45", "string", `"0.` + strings.Repeat("0", 44) + `1"`},
	{"price", "1.5", "decimal(7,3)", `"1.500"`},
	{"price[]", "'{1.5}'", "list<decimal(7,3)>", `["1.500"]`},
	{"prices", "'{{1.5}}'", "list<list<decimal(4,1)>>", `[["1.5"]]`},
	{"timestamp(3)", "'2024-02-29 01:02:03.5'", "timestamp", `"2024-02-29T01:02:03.500000"`},
	{"timestamptz", "'2024-02-29 01:02:03.000004+02'", "timestamptz", `"2024-02-28T23:02:03.000004+00:00"`},
	{"date", "'1969-12-31'", "date", `"1969-12-31"`},
	{"time", "'23:59:58'", "time", `"23:59:58"`},
	{"interval", "'1 day'", "string", `"P1D"`},
	{"uuid", "'f79c3e09-677c-4bbd-a479-3f349cb785e7'", "uuid", `"f79c3e09-677c-4bbd-a479-3f349cb785e7"`},
	{"bytea", `'\x00ff'`, "binary", `"00ff"`},
	{"text[]", `'{a,NULL,"b c"}'`, "list<string>", `["a",null,"b c"]`},
	{"int[][]", "'{{1,2},{3,4}}'", "list<list<int32>>", "[[1,2],[3,4]]"},
	{"jsonb", `'{"a": [1]}'`, "string", `"{\"a\": [1]}"`},
	{"json", "'null'", "string", `"null"`},
	{"mood", "'glad'", "string", `"glad"`},
}

func TestTheSchemaComesFromPostgreSQL(t *testing.T) {
	python()
	ctx, program := harnesstest.Context(t), harnesstest.Build(t, "cmd/coordd-lake")
	server := must(pgtest.Start(ctx))
	t.Cleanup(func() { check(server.Close()) })
	t.Setenv("PGPASSWORD", server.Password)
	var columns, values, fields, full, empty string
	for i, c := range postgresColumns {
		columns, values = columns+fmt.Sprintf("c%d %s, ", i, c[0]), values+c[1]+", "
		fields, full = fields+fmt.Sprintf("c%d %s, ", i, c[2]), full+fmt.Sprintf(`"c%d":%s,`, i, c[3])
		empty += fmt.Sprintf(`"c%d":null,`, i)
	}
	// The first row is nearly all null, and the last has a value that only PostgreSQL's type holds.
	must(must(server.Connect(ctx, "postgres")).Exec(ctx, `CREATE TYPE mood AS ENUM ('glad');
		CREATE DOMAIN price AS numeric(7,3); CREATE DOMAIN prices AS numeric(4,1)[][];
		CREATE TABLE t (`+columns+`"Order no" bigint PRIMARY KEY);
		INSERT INTO t ("Order no") VALUES (1); INSERT INTO t VALUES (`+values+`2);
		INSERT INTO t ("Order no", c5) VALUES (3, 'NaN')`))
	fields += `"Order no" int64`

	f := newFixture(t, "")
	move := func(to string, flags ...string) {
		rejects := t.TempDir()
		output(append([]string{
			program, "pipe", "--standalone", t.TempDir(), "--rejects", rejects, "--to", to,
			"--from", server.URL("postgres") + "&tables=t&until=snapshot",
		}, flags...)...)
		if causes := linesOf(
			rejects + "/.errors/part-*",
		); len(causes) != 1 ||
			!strings.Contains(causes[0], "c5: `NaN`") {
			t.Errorf("the causes are %q", causes)
		}
	}
	move(tableURL("partition_by=month(c15)"))
	if got := f.table().fields.String(); got != fields+" not null" {
		t.Errorf("the table has\n%s\nand should have\n%s", got, fields)
	}
	schema := f.table().Schema()
	if key, _ := schema.FindFieldByName("Order no"); !slices.Equal(schema.IdentifierFieldIDs, []int{key.ID}) {
		t.Errorf("the identifier is %v, and should be %d", schema.IdentifierFieldIDs, key.ID)
	}
	expectReaders(t, "true",
		[]string{"{" + strings.Replace(empty, "null", "false", 1) + `"Order no":1}`, "{" + full + `"Order no":2}`})

	out := t.TempDir()
	move(out, "--output-format", "parquet")
	events := parquetSchema(must(filepath.Glob(out + "/*.parquet"))[0])
	if want := "op string, before struct<" + fields + ">, after struct<" + fields + ">"; events[:3].String() != want {
		t.Errorf("the file has\n%s\nand should start with\n%s", events, want)
	}
}

func parquetSchema(name string) table.Schema {
	data := must(os.ReadFile(name))
	return must(parquetfile.NewReader(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))).Schema()
}
