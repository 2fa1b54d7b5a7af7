package iceberg

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRowsOfManyChunksAndRowGroupsReachTheirPartitions(t *testing.T) {
	var rows []string
	for n := range 3000 {
		rows = append(
			rows,
			fmt.Sprintf(`{"n":%d,"odd":%t,"text":"%s"}`, n, n%2 == 1, strings.Repeat(fmt.Sprint(n), 1000)),
		)
	}
	if size := len(strings.Join(rows, "")); size < groupSize+chunkSize {
		t.Fatalf("%d bytes fill no row group", size)
	}
	for _, partitions := range []string{"", "&partition_by=odd"} {
		f := newFixture(t, "schema=n int64, odd boolean, text string"+partitions)
		f.publish(rows...)
		if got := f.rows(); !slices.Equal(got, slices.Sorted(slices.Values(rows))) {
			t.Errorf("with %q, the table's %d rows are not the %d that were written", partitions, len(got), len(rows))
		}
	}
}
