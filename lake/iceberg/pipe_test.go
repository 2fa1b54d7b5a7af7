package iceberg

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/catalog"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/internal/table"
)

type loadCounter struct {
	catalog.Catalog
	loads int
}

func (c *loadCounter) LoadTable(ctx context.Context, name icetable.Identifier) (*icetable.Table, error) {
	c.loads++
	return c.Catalog.LoadTable(ctx, name)
}

func TestACheckAsksTheCatalogOnceForABlockAndSeesNewColumns(t *testing.T) {
	f := newFixture(t, "schema=id int64")
	counter := &loadCounter{Catalog: f.tables}
	fits := must(f.newCheck(t.Context()))
	f.tables = counter
	wide, readAt := connector.Record{Value: []byte(`{"id":1,"more":true}`)}, time.Now()
	for range 10 {
		err := fits(t.Context(), wide, readAt)
		if !errors.As(err, new(*tablesink.Misfit)) || !strings.Contains(err.Error(), "field more") {
			t.Fatalf("a field without a column gives %v", err)
		}
	}
	if counter.loads != 1 {
		t.Errorf("the table was loaded %d times", counter.loads)
	}
	must(f.addColumnsTo(t.Context(), f.table(), must(table.Parse("more boolean"))))
	if err := fits(t.Context(), wide, time.Now()); err != nil {
		t.Errorf("a record that was read after its column was added gives %v", err)
	}
	keyless := connector.Record{Value: []byte(event("u", "null", `{"id":1}`))}
	if err := fits(t.Context(), keyless, time.Now()); err != nil {
		t.Errorf("a URL without a key is blamed on the record: %v", err)
	}
}

// likeSource is a fixture whose source has the columns that *row has at the time.
func likeSource(t *testing.T, options string, row *string, key ...string) *fixture {
	dir := configure(t)
	describe := func(context.Context) (tablesink.Origin, error) {
		return tablesink.Origin{Row: must(table.Parse(*row)), Key: key}, nil
	}
	return &fixture{T: t, sink: must(newSink(t.Context(), tableURL(options), describe)), dir: dir}
}

func TestANewColumnHasItsTypeFromTheSource(t *testing.T) {
	row := "tags list<string>, id int32"
	f := likeSource(t, "", &row, "id")
	row += ", total decimal(5,2)"
	f.publish(`{"id":1}|` + event("c", "null", `{"id":1,"total":"1.50"}`))
	if got := f.table().fields.String(); got != "tags list<string>, id int32 not null, total decimal(5,2)" {
		t.Errorf("the table has %s", got)
	}
}

func TestASourceWhoseKeyIsNoLongerTheIdentifierFails(t *testing.T) {
	f := likeSource(t, "", new("id int32, shop int32"), "id")
	_, err := f.prepare(`{"id":1,"shop":2}|` + event("c", "null", `{"id":1,"shop":2}`))
	if !errors.Is(err, errKey) {
		t.Errorf("got %v", err)
	}
}

func TestAKeyThatIcebergForbidsIsNoIdentifier(t *testing.T) {
	f := likeSource(t, "", new("x double, v int32"), "x")
	f.publish(`{"x":0.5}|`+event("c", "null", `{"x":0.5,"v":1}`), `{"x":0.5}|`+event("u", "null", `{"x":0.5,"v":2}`))
	f.expect(`{"v":2,"x":0.5}`)
	if ids := f.table().Schema().IdentifierFieldIDs; len(ids) > 0 {
		t.Errorf("the identifier is %v", ids)
	}
}
