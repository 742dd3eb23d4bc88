"""Format-independent report sections: the sentences, tables and charts of each record."""
