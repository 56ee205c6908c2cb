package display

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Alert is text that calls for attention. It is red where there is colour, so its
// words must carry the meaning too.
type Alert string

const (
	bold  = "\x1b[1m"
	red   = "\x1b[31m"
	plain = "\x1b[0m"
)

// Page is a command's output: lines, labelled fields and tables, in order.
type Page struct {
	// Colour allows escape sequences of the page's own.
	Colour bool
	blocks []*Table
	fields *Table
}

// Table is rows whose cells line up.
type Table struct{ rows [][]cell }

type cell struct {
	text, style string
	number      bool
}

func (p *Page) block(first ...cell) *Table {
	t := &Table{rows: [][]cell{first}}
	p.blocks, p.fields = append(p.blocks, t), nil
	return t
}

// Linef adds a line.
func (p *Page) Linef(format string, args ...any) {
	p.block(cell{text: Safe(fmt.Sprintf(format, args...))})
}

// Alertf adds a line that calls for attention.
func (p *Page) Alertf(format string, args ...any) {
	p.block(cell{text: Safe(fmt.Sprintf(format, args...)), style: red})
}

// Gap adds an empty line.
func (p *Page) Gap() { p.block() }

// Field adds a labelled value, in line with the fields just before it. It adds nothing
// for an empty value.
func (p *Page) Field(label string, value any) {
	c := cellOf(value)
	if c.text == "" {
		return
	}
	row := []cell{{text: Safe(label), style: bold}, {text: c.text, style: c.style}}
	if p.fields == nil {
		p.fields = p.block(row...)
	} else {
		p.fields.rows = append(p.fields.rows, row)
	}
}

// Table adds a table with these headings.
func (p *Page) Table(headings ...string) *Table {
	var row []cell
	for _, heading := range headings {
		row = append(row, cell{text: Safe(heading), style: bold})
	}
	return p.block(row...)
}

// Row adds a row. A column with a number in it is aligned to the right, a slice is joined
// with commas, and whatever is nil or empty shows as "-", so that every row has all its words.
func (t *Table) Row(values ...any) {
	row := make([]cell, len(values))
	for i, value := range values {
		row[i] = cellOf(value)
		row[i].text = cmp.Or(row[i].text, "-")
	}
	t.rows = append(t.rows, row)
}

func cellOf(value any) cell {
	switch v := value.(type) {
	case nil:
		return cell{}
	case Alert:
		return cell{text: Safe(string(v)), style: red}
	case time.Duration:
		return cell{text: Duration(v), number: true}
	case time.Time:
		if v.IsZero() {
			return cell{}
		}
		return cell{text: v.Format("2006-01-02T15:04:05.000Z07:00")}
	case error:
		return cell{text: Safe(v.Error()), style: red}
	}
	v := reflect.ValueOf(value)
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return cell{}
		}
		return cellOf(v.Elem().Interface())
	case reflect.Slice:
		parts := make([]string, v.Len())
		for i := range parts {
			parts[i] = cellOf(v.Index(i).Interface()).text
		}
		return cell{text: strings.Join(parts, ",")}
	default:
		return cell{text: Safe(fmt.Sprint(value)), number: v.CanInt() || v.CanUint() || v.CanFloat()}
	}
}

func (p *Page) String() string {
	var b strings.Builder
	for _, t := range p.blocks {
		t.draw(&b, p.Colour)
	}
	return b.String()
}

func (t *Table) draw(b *strings.Builder, colour bool) {
	widths, right := map[int]int{}, map[int]bool{}
	for _, row := range t.rows {
		for i, c := range row {
			widths[i], right[i] = max(widths[i], columns(c.text)), right[i] || c.number
		}
	}
	for _, row := range t.rows {
		for i, c := range row {
			text, padding := c.text, strings.Repeat(" ", widths[i]-columns(c.text))
			if colour && c.style != "" {
				text = c.style + text + plain
			}
			if i > 0 {
				b.WriteString("  ")
			}
			if right[i] {
				text = padding + text
			} else if i < len(row)-1 {
				text += padding
			}
			b.WriteString(text)
		}
		b.WriteByte('\n')
	}
}
